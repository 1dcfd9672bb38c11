/* server/api/console.c - serves the files in server/console/. They hold no data, so they need no
 * token; the page gets all that it shows from the API, like any other client. */
#include "server/api/api.h"
#include "server/api/router.h"

/* Each file's name and then its text, both ended by a NUL. */
extern const struct span console_built_in;

/* Trusted types, with no policy to make them, turn any use of innerHTML into an exception. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const char *type_of(struct span name)
{
    static const struct text_pair types[] = {
        { "html", "text/html; charset=utf-8" },
        { "css", "text/css; charset=utf-8" },
        { "js", "text/javascript; charset=utf-8" },
        { "svg", "image/svg+xml" },
    };
    span_cut(&name, '.');
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (span_is(name, types[i].name))
            return types[i].value;
    return "application/octet-stream";
}

static void send_file(struct request *request, struct span wanted)
{
    for (struct span rest = console_built_in; rest.len > 0;) {
        struct span name = span_cut(&rest, '\0');
        struct span text = span_cut(&rest, '\0');
        if (span_equal(name, wanted)) {
            reply_policy(request, policy);
            reply_header(request, "Cross-Origin-Opener-Policy", "same-origin");
            reply_with(request, 200, type_of(name), text);
            return;
        }
    }
    reply_refusal(request, 404, "ResourceNotFound", "%s does not exist", request->path);
}

static void get_console(struct request *request)
{
    const json_t *file = json_object_get(request->path_parameters, "file");
    if (!api.config->api.console) {
        reply_refusal(request, 404, "ResourceNotFound", "api.console is false");
    } else if (file == NULL) {
        /* Relative, like every URL of the page, so that a proxy may put it under a prefix. */
        reply_header(request, "Location", "console/");
        reply_with(request, 302, "text/plain", span_of("The console is at console/\n"));
    } else {
        send_file(request, json_string_length(file) > 0 ? json_span(file) : span_of("index.html"));
    }
}

const struct handler console_handler = { .end = get_console };
