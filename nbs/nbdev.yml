project:
  output-dir: _docs

website:
  title: "ipnet_hoi"
  site-url: "/"
  description: "Detect human-object interactions: photograph in, (person, verb, object) out"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
