"""What runs share and leave behind: the board, findings, memory and notices."""
