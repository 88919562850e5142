// Talks to the server, which has escaped all text in the HTML that it sends.

export async function call(path, options = {}) {
  const headers = { "X-Guardfs-Key": sessionStorage.getItem("key") ?? "" };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(document.body.dataset.offline);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const text = async (path, options) => (await call(path, options)).text();

export const post = (path, ...fields) => text(path, { method: "POST", body: fields.filter(Boolean).join("&") });

export function parsed(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}
