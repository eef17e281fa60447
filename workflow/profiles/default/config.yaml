# After a kill, the same command resumes. Tokenmill keeps a lock of its own, which dies with the run.
rerun-incomplete: true
nolock: true
# Tokenmill knows what is stale from its receipts, so Snakemake need not guess as well.
rerun-triggers: mtime
# Jobs carry their priorities, and a solver would only delay them.
scheduler: greedy
quiet: [rules, host]
