# From Common Crawl's WET files to a pack. Put some *.warc.wet.gz files of a crawl in data/crawl/.
# To see what each test removes before anything is encoded:
#   tokenmill run config/crawl.yaml select
name: crawl
dedup: near
keep: [url]
on_bad_row: skip

registers:
  web:
    files: data/crawl/**/*.wet.gz
    # WET text keeps a page's menus. `fineweb` expects extracted articles, and would remove far more.
    quality: {preset: gopher}
    # For English alone, by the crawl's own label, which older crawls lack:
    # where: {language: eng}
    # language: en
    holdout_by: url_host # a site's pages fall on one side
    budget: 1 GB

tokenizer:
  pretokenizer: qwen3.5
  bos: "<|bos|>"

pack:
  base: {sequence_length: 2048}
