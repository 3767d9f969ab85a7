"""Parameters and buffers, and how they are found in modules and watched."""
