# Results in S3-compatible storage. Name the place with
#   --default-storage-prefix s3://BUCKET/FOLDER
# and give the server and keys in SNAKEMAKE_STORAGE_S3_ENDPOINT_URL, SNAKEMAKE_STORAGE_S3_ACCESS_KEY
# and SNAKEMAKE_STORAGE_S3_SECRET_KEY.
default-storage-provider: s3
retries: 3
