"""What starts a run when nobody asks for one."""
