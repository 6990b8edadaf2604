"""Reading SSTables: planning tasks, fetching bytes, and driving the kernel."""
