# Zensical's settings. site.py adds `nav`.
site_name: backbench
use_directory_urls: false
extra_css: [site.css]
theme:
  font: false # the system's fonts, so that no page loads one from another site
  icon:
    logo: lucide/gauge
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: lucide/sun, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: lucide/moon, name: Switch to light mode }
# Only what GitHub renders too, and with the anchors that GitHub makes.
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
