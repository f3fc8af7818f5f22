"""Parallel text: pairs of sentences, their word alignments, and sub-word pieces."""
