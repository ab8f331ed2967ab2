"""What to answer and how: admission, allowances, threads, private messages, delivery."""
