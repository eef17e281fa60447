# After a kill, the same command resumes. Tokenmill keeps a lock of its own, which dies with the run.
rerun-incomplete: true
nolock: true
# Each job's trigger file says whether it is due, so Snakemake need not guess as well.
rerun-triggers: mtime
# Jobs carry their priorities, and a solver would only delay them.
scheduler: greedy
# Progress by stage. --verbose gives Snakemake's own output.
logger: tokenmill
quiet: [rules, host]
