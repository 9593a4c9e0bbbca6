"""Dropping each row that matches an earlier kept one."""
