"""Templates for the pages that we write."""

import jinja2


def page_template(package: str, name: str, **helpers: object) -> jinja2.Template:
    """Every value is escaped, and a name that is not given is an error."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals.update(helpers)
    return environment.get_template(name)
