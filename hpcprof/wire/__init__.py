"""What a program and its recorder share: ledgers, the channel, and the socket between them."""
