"""Did it get worse? Base against head, now or from stored runs, and the history."""
