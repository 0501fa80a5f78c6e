"""Records a graph through public callbacks, where its run loop cannot be followed."""
