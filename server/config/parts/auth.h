/* plugins."core/http-auth" */
struct http_auth_config {
    const char *url;
    int64_t timeout_ms;
};
