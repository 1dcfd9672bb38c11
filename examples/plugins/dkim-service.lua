-- Signs mail with keys from an HTTP service, chosen by the sender's domain.
--
--   [plugins.dkim-service]
--   enabled = "sender"
--   url = "https://keys.example.com/dkim"
--   token = "secret"
--
-- The service gets {"domain"}. It answers 200 with {"selector", "privateKey"}, or 404.
-- While it is down, mail is deferred instead of leaving unsigned.

local REMEMBER_MS = 5 * 60 * 1000

local function fetch_key(domain)
    local response = app.http {
        url = app.config.url,
        json = { domain = domain },
        headers = { Authorization = "Bearer " .. app.config.token },
    }
    if response.status == 404 then
        return false
    end
    assert(response.status == 200, "the key service answered " .. response.status)
    return app.json.decode(response.body)
end

app.addHook("sender:fetch", function(delivery)
    local domain = delivery.envelope.from:lower():match("^.*@(.+)$")
    if not domain then
        return
    end
    local key = app.cache.get(domain)
    if key == nil then
        key = fetch_key(domain)
        app.cache.set(domain, key, REMEMBER_MS)
    end
    if key then
        table.insert(delivery.dkim.keys, {
            domainName = domain,
            keySelector = key.selector,
            privateKey = key.privateKey,
        })
    end
end)
