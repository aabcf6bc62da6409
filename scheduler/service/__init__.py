"""What a caller may do. Every way in calls these functions, so exposure and roles are decided once."""
