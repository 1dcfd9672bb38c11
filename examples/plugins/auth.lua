-- Checks SMTP logins against an HTTP service, and lets each user send only from their own domains.
--
--   [plugins.auth]
--   enabled = "receiver"
--   url = "https://accounts.example.com/login"
--
-- The service gets {"username", "password", "ip"}. It answers 200 with {"domains": [...]}, or 401.

app.addHook("smtp:auth", function(auth, session)
    local response = app.http {
        url = app.config.url,
        json = { username = auth.username, password = auth.password, ip = session.remoteAddress },
    }
    if response.status == 401 then
        return app.reject("535 5.7.8 Authentication failed")
    end
    assert(response.status == 200, "the account service answered " .. response.status)
    session.senderDomains = app.json.decode(response.body).domains
    return true
end)

app.addHook("smtp:mail_from", function(sender, session)
    if not session.user then
        return -- An interface without authentication.
    end
    local domain = sender.address:match("^.*@(.*)$") or ""
    for _, allowed in ipairs(session.senderDomains) do
        if allowed:lower() == domain:lower() then
            return
        end
    end
    return app.reject("550 5.7.1 You may not send from this domain")
end)
