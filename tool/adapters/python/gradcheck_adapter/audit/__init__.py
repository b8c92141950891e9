"""What the audits of all frameworks share."""
