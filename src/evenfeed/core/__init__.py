"""Errors, argument checks, files, random keys, tables and the kernel decorators."""
