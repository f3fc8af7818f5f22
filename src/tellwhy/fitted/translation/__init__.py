"""Translation that shows where each word came from: operation sequences (Stahlberg, Saunders and Byrne 2018)."""
