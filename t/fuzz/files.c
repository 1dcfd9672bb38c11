/* t/fuzz/files.c - files of lines that people write: passwords, tokens, reply rules and CSV. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/reply_rule.h"
#include "proto/suppression_csv.h"
#include "server/auth/api_credentials.h"
#include "server/auth/password_file.h"
#include "t/fuzz/fuzz.h"

/* No password is tried: a line can ask for a hash that takes years. */
static void read_passwords(const char *path, bool has_nul)
{
    struct buf error = { 0 };
    struct password_file *file = password_file_read(path, &error);
    assert((file == NULL) == (has_nul || span_starts(buf_peek(&error), "line")));
    assert(has_nul == (strstr(buf_text(&error), "NUL bytes") != NULL));
    assert(strstr(buf_text(&error), "secret") == NULL);
    password_file_free(&file);
    buf_free(&error);
}

static void read_tokens(const char *path)
{
    struct api_config config = { .enabled = true, .host = "127.0.0.1", .token_file = path };
    struct buf errors = { 0 };
    struct api_credentials *credentials = api_credentials_load(&config, &errors);
    assert((credentials == NULL) == (buf_len(&errors) > 0));
    assert(strstr(buf_text(&errors), "secret") == NULL);
    if (credentials != NULL)
        assert(credentials->token_count > 0 && token_find(credentials, SPAN("")) == NULL);
    api_credentials_free(&credentials);
    buf_free(&errors);
}

static void judge(int code, struct span text)
{
    struct failure refusal = { .code = code, .from_peer = true };
    failure_set_cause(&refusal, text);
    struct ruling ruling = reply_rule(&refusal, STAGE_RCPT);
    assert(ruling.category != NULL && (ruling.action != RULED_REJECT || code >= 500));
    assert(reply_rule(&refusal, STAGE_AUTH).action != RULED_REJECT);
    const char *message = reply_rule_message(&refusal);
    assert(message == NULL || strchr(message, '\n') == NULL);
}

static void read_rules(struct span text)
{
    struct reply_rules *rules = reply_rules_parse(text, "fuzzed");
    reply_rules_use(rules);
    judge(451, SPAN("451 4.7.1 <a@example.test>: too many messages, try later"));
    judge(550, text);
    reply_rules_free(&rules);
}

/* A tab would end a part of the entry's key early. */
static void check_entry(const json_t *given)
{
    struct suppression_entry entry;
    struct buf text = { 0 };
    bool good = suppression_entry_read(given, &entry, &text);
    assert(good && !span_has_control(span_of(entry.address)) &&
           !span_has_control(span_of(entry.list)));
    suppression_csv_append(&entry, &text);
    buf_free(&text);
}

static void read_suppressions(struct span text)
{
    struct suppression_csv *csv = suppression_csv_open(text);
    struct buf error = { 0 };
    for (json_t *entries; (entries = suppression_csv_next(csv, &error)) != NULL;) {
        assert(buf_len(&error) == 0 && json_array_size(entries) <= SUPPRESSION_BATCH);
        for (size_t i = 0; i < json_array_size(entries); i++)
            check_entry(json_array_get(entries, i));
        json_decref(entries);
    }
    assert(buf_len(&error) == 0 || span_starts(buf_peek(&error), "line "));
    suppression_csv_free(&csv);
    buf_free(&error);
}

void fuzz(struct span input)
{
    int fd = memfd_create("fuzzed", 0);
    ssize_t written = write(fd, input.ptr, input.len);
    assert(written == (ssize_t)input.len);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    read_passwords(path, memchr(input.ptr, '\0', input.len) != NULL);
    read_tokens(path);
    close(fd);
    read_rules(input);
    read_suppressions(input);
}
