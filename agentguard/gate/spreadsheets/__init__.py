"""Cases from a CSV file or an Excel workbook: a row for each case, and a column for each key."""
