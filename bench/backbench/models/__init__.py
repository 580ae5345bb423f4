"""Where models come from, what they hold, and how they are prepared for a precision."""
