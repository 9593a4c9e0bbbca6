"""What a column holds: numbers, dates or categories, in their many spellings."""
