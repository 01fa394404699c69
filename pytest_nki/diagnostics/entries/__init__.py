"""What each code and each known message means, and what to do about it."""
