"""The checkpoint format, and all that opens the stored files of earlier releases."""
