/* core/image-hashes: logs and stores the MD5 of each image and application part. */
#include <openssl/evp.h>

#include "base/log.h"
#include "server/intake/feed.h"
#include "server/plugin/built_in.h"
#include "server/plugin/mime_walk.h"

enum { PART_LIMIT = 100, TEXT_LIMIT = 255 };

struct hashing {
    struct reader reader;
    json_t *id;
    struct mime_walk *walk;
    json_t *attachments; /* The last is the one being hashed. */
    EVP_MD_CTX *md5;
    int64_t size;
};

static bool on_part(void *arg, const char *type, const char *name)
{
    struct hashing *hashing = arg;
    struct span kind = span_head(span_of(type), TEXT_LIMIT);
    if ((!span_starts(kind, "image/") && !span_starts(kind, "application/")) ||
        json_array_size(hashing->attachments) == PART_LIMIT ||
        !EVP_DigestInit_ex(hashing->md5, EVP_md5(), NULL))
        return false;
    hashing->size = 0;
    json_t *shown =
        name != NULL ? json_of_span(span_head(span_of(name), TEXT_LIMIT)) : json_false();
    json_array_append_new(hashing->attachments,
                          json_pack("{soso}", "name", shown, "type", json_of_span(kind)));
    return true;
}

static void on_content(void *arg, struct span decoded)
{
    struct hashing *hashing = arg;
    hashing->size += (int64_t)decoded.len;
    EVP_DigestUpdate(hashing->md5, decoded.ptr, decoded.len);
}

static void on_part_end(void *arg)
{
    struct hashing *hashing = arg;
    json_t *part = json_array_get(hashing->attachments, json_array_size(hashing->attachments) - 1);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    struct buf hex = { 0 };
    EVP_DigestFinal_ex(hashing->md5, digest, &size);
    buf_append_hex(&hex, digest, size);
    json_set_int(part, "bytes", hashing->size);
    json_set_text(part, "hash", buf_text(&hex));
    log_event(LEVEL_INFO, "ATTACHMENT", FIELD_SPAN("id", json_span(hashing->id)),
              FIELD_TEXT("name", json_get_text(part, "name")),
              FIELD_TEXT("type", json_get_text(part, "type")), FIELD_INT("bytes", hashing->size),
              FIELD_TEXT("hash", buf_text(&hex)));
    buf_free(&hex);
}

static struct hashing *hashing_of(struct reader *reader)
{
    return CONTAINER_OF(reader, struct hashing, reader);
}

static void on_read(struct reader *reader, struct span bytes)
{
    mime_walk_write(hashing_of(reader)->walk, bytes);
}

static void on_cancel(struct reader *reader)
{
    struct hashing *hashing = hashing_of(reader);
    mime_walk_free(&hashing->walk);
    EVP_MD_CTX_free(hashing->md5);
    json_decref(hashing->attachments);
    json_decref(hashing->id);
    free(hashing);
}

static void on_end(struct reader *reader)
{
    struct hashing *hashing = hashing_of(reader);
    mime_walk_end(hashing->walk);
    if (json_array_size(hashing->attachments) > 0)
        json_object_set(reader->findings, "attachments", hashing->attachments);
    reader_close(reader, NULL);
    on_cancel(reader);
}

static void on_store(void *state, struct hook_turn *turn)
{
    static const struct mime_events mime_events = { on_part, on_content, on_part_end };
    static const struct reader_events reader_events = { on_read, on_end, on_cancel };
    struct hashing *hashing = xmalloc(sizeof *hashing);
    *hashing =
        (struct hashing){ .id = json_incref(json_object_get(turn->arguments.values[0], "id")),
                          .walk = mime_walk_new(&mime_events, hashing),
                          .attachments = json_array(),
                          .md5 = must_allocate(EVP_MD_CTX_new()) };
    reader_open(&hashing->reader, turn, &reader_events);
    hook_pass(turn);
}

bool image_hashes_start(const struct config *config, const struct plugin_config *plugin,
                        enum plugin_context context, struct buf *error)
{
    hooks_add_plugin(plugin->key, NULL, NULL);
    hook_add(HOOK_MESSAGE_STORE, on_store);
    return true;
}
