// Calls the page's server. The token leaves the address bar at once, and lasts as long as the tab.

function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname);
  }
}

takeToken();
addEventListener("hashchange", () => {
  takeToken();
  location.reload();
});

export async function get(path) {
  const token = encodeURIComponent(sessionStorage.getItem("token") ?? "");
  let response;
  try {
    response = await fetch(`api/${path}`, { headers: { Authorization: `Bearer ${token}` } });
  } catch {
    throw new Error("`treadle ui` does not answer");
  }
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.detail ?? `the server answered ${response.status}`);
  return body;
}
