project:
  type: website

format:
  html:
    theme: cosmo
    toc: true
    code-overflow: wrap
    filters: [site_links.lua]

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    contents:
      - index.ipynb
      - section: Tutorials
        contents: tutorials/*.ipynb
      - section: Manual
        contents: manual/*.ipynb
      - section: Source
        contents: "[0-9]*"

metadata-files: [nbdev.yml]
