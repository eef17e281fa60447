# One Slurm job a task, on a file system that all nodes share. Rules ask for their own threads,
# memory and time. Add a partition or account with
#   --default-resources slurm_partition=NAME slurm_account=NAME
executor: slurm
jobs: 500
# The most threads that one job may ask for is the lesser of these two.
cores: 4096
max-threads: 32
# A job that was pre-empted or cancelled is submitted again, with twice the memory and time.
retries: 3
latency-wait: 60
