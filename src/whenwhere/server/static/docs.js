const add = (parent, tag, text = "") => Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });

fetch("openapi.json").then((response) => response.json()).then(({ paths }) => {
  const routes = document.getElementById("routes");
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, route] of Object.entries(methods)) {
      add(routes, "h2", `${method.toUpperCase()} ${path}`);
      add(routes, "p", route.description);
      const body = route.requestBody?.content["application/json"].schema ?? {};
      const fields = Object.entries((body.items ?? body.anyOf?.[0])?.properties ?? {});
      const table = add(routes, "table");
      for (const [name, about] of [...(route.parameters ?? []).map((p) => [p.name, p]), ...fields]) {
        const row = add(table, "tr");
        add(row, "td", name);
        add(row, "td", about.description);
      }
    }
  }
});
