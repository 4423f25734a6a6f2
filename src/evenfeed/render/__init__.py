"""The kernels that write a row's pixels and masks."""
