# `make docs` builds this. The menu is the README's table of pages, and then the API reference.
site_name: gradmaker
site_dir: out/manual
use_directory_urls: false  # so that it can be read from the disk
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /tutorials/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # Pygments does it, so that the pages load nothing from other sites
  navigation_depth: 3
extra_css: [manual.css]

markdown_extensions:
  - attr_list
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: "#"}
