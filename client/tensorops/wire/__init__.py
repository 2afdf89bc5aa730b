"""What a call and its reply are, and how they travel as bytes."""
