"""Errors, argument checks, random keys, the kernel decorator and framework conversion."""
