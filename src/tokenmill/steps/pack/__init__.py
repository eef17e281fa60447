"""Mix, shuffle and pack the bins into rows of one length."""
