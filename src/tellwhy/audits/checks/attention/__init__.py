"""The tests of whether attention explains: Jain and Wallace's (2019), and Wiegreffe and Pinter's (2019)."""
