"""Any value as JSON data, as text, or as a copy to compare with."""
