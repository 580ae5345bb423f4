"""Conversions to lower precisions. They run in a worker, since they can crash or fill memory."""
