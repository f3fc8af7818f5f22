"""Translation by operation sequences (OSNMT): what the network is told, how it learns, and how it is searched."""
