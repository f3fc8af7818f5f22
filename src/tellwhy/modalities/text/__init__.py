"""Text: a word, or a sentence, is a unit."""
