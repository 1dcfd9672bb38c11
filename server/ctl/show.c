/* server/ctl/show.c - tells what has happened to a message, and what it waits for. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "proto/tags.h"
#include "server/ctl/output.h"
#include "server/ctl/story.h"
#include "server/ctl/words.h"

static void print_field(int indent, const char *label, const char *text)
{
    if (*text != '\0')
        say("%*s%-11s %s", indent, "", label, text);
}

static void print_conversation(const json_t *lines)
{
    size_t i;
    const json_t *entry;
    static const json_t *last; /* Recipients of one transaction have the same. */
    if (json_array_size(lines) == 0)
        return;
    if (json_equal(lines, last)) {
        puts("      * The conversation is the one above");
        return;
    }
    last = lines;
    json_array_foreach (lines, i, entry) {
        const char *side = text_in(entry, "tnx");
        const char *mark = strcmp(side, "client") == 0 ? ">" : strcmp(side, "server") ? "*" : "<";
        for (struct span rest = span_of(text_in(entry, "message")); rest.len > 0;) {
            struct span line = span_trim(span_cut(&rest, '\n'));
            say("      %s %.*s", mark, SPAN_ARG(line));
        }
    }
}

static void print_tls(const json_t *attempt)
{
    const char *distrust = json_get_text(attempt, "tlsAuthorizationError");
    if (json_get_text(attempt, "tls") != NULL)
        say("    %-11s %s %s, certificate: %s", "TLS", text_in(attempt, "tls"),
            text_in(attempt, "tlsCipher"), distrust != NULL ? distrust : "verified");
    else if (json_get_text(attempt, "host") != NULL)
        print_field(4, "TLS", "none");
}

static void print_attempt(const json_t *attempt)
{
    say("  %s  %s  attempt %" PRId64 ", zone %s", time_words(time_in(attempt, "time")).text,
        text_in(attempt, "event"), json_get_int(attempt, "attempt"), text_in(attempt, "zone"));
    if (json_get_text(attempt, "mx") != NULL && json_get_text(attempt, "host") != NULL)
        say("    %-11s %s [%s]", "MX", text_in(attempt, "mx"), text_in(attempt, "host"));
    else
        print_field(4, "MX", text_in(attempt, "mx"));
    print_field(4, "URL", text_in(attempt, "httpUrl"));
    print_field(4, "Source", text_in(attempt, "ip"));
    print_tls(attempt);
    print_field(4, "Reply", text_in(attempt, "response"));
    print_conversation(json_object_get(attempt, "conversation"));
}

static void print_event(const json_t *event)
{
    const char *remark = remark_of(event);
    if (json_object_get(event, "attempt") != NULL)
        print_attempt(event);
    else
        say("  %s  %s%s%s", time_words(time_in(event, "time")).text, text_in(event, "event"),
            *remark != '\0' ? "  " : "", remark);
}

static void print_site(const json_t *site)
{
    int64_t connections = json_get_int(site, "connections");
    struct buf line = { 0 };
    buf_printf(&line, "  Site %s", text_in(site, "name"));
    if (json_get_text(site, "source") != NULL)
        buf_printf(&line, ", from %s", text_in(site, "source"));
    buf_printf(&line, ": %" PRId64 " connection%s in a window of %" PRId64, connections,
               connections == 1 ? "" : "s", json_get_int(site, "window"));
    if (json_is_integer(json_object_get(site, "roundTripMs")))
        buf_printf(&line, ", round trip %" PRId64 " ms, %.1f messages per connection",
                   json_get_int(site, "roundTripMs"),
                   json_number_value(json_object_get(site, "messagesPerConnection")));
    say("%s", buf_text(&line));
    buf_free(&line);
}

static void print_standing(const json_t *recipient)
{
    const json_t *row = json_object_get(recipient, "row"), *why = json_object_get(row, "why");
    const char *fate = json_get_text(recipient, "fate");
    int64_t until_ms = time_in(why, "until");
    if (row == NULL) {
        /* The history may have lost the outcome. */
        say("%s  %s  %s", text_in(recipient, "seq"), text_in(recipient, "to"),
            fate != NULL && strcmp(fate, "deferred") != 0 ? fate : "no longer queued");
        return;
    }
    say("%s  %s  %s in zone %s", text_in(recipient, "seq"), text_in(recipient, "to"),
        text_in(row, "state"), text_in(row, "zone"));
    say("  %s", text_in(why, "text"));
    if (until_ms != 0)
        say("  Until %s, in %s", time_words(until_ms).text,
            duration_words(until_ms - wall_ms()).text);
    if (json_is_object(json_object_get(why, "site")))
        print_site(json_object_get(why, "site"));
}

static void print_recipient(const json_t *recipient)
{
    const json_t *row = json_object_get(recipient, "row"), *event;
    int64_t attempts_told = 0;
    size_t i;
    putchar('\n');
    print_standing(recipient);
    json_array_foreach (json_object_get(recipient, "events"), i, event) {
        print_event(event);
        if (json_get_int(event, "attempt") > attempts_told)
            attempts_told = json_get_int(event, "attempt");
    }
    /* Without a history, the row still has its last attempt. */
    if (json_get_int(row, "attempts") > attempts_told) {
        say("  %s  DEFERRED  attempt %" PRId64, time_words(time_in(row, "lastAttempt")).text,
            json_get_int(row, "attempts"));
        print_field(4, "Reply", text_in(row, "reply"));
        print_conversation(json_object_get(row, "trace"));
    }
}

static const json_t *intake_of(const json_t *story)
{
    size_t i;
    const json_t *event;
    json_array_foreach (json_object_get(story, "events"), i, event)
        if (strcmp(text_in(event, "event"), "QUEUED") == 0)
            return event;
    return NULL;
}

static void print_tags(const json_t *story)
{
    struct buf tags = { 0 };
    tags_add_json(&tags, json_object_get(story, "tags"));
    print_field(0, "Tags", buf_text(&tags));
    buf_free(&tags);
}

static void print_whole(const json_t *story)
{
    const json_t *intake = intake_of(story), *recipients = json_object_get(story, "recipients");
    const json_t *facts = intake != NULL ? intake : json_object_get(story, "meta"), *each;
    const json_t *first_row = json_object_get(json_array_get(recipients, 0), "row");
    size_t i;
    print_field(0, "Id", text_in(story, "id"));
    print_field(0, "Queued",
                time_words(intake ? time_in(intake, "time") : time_in(first_row, "created")).text);
    print_field(0, "Sender", sender_in(story, "sender"));
    print_field(0, "User", text_in(story, "user"));
    print_field(0, "Tenant", text_in(story, "tenant"));
    print_tags(story);
    print_field(0, "Subject", text_in(story, "subject"));
    print_field(0, "Message-ID", text_in(facts, intake != NULL ? "message-id" : "messageId"));
    print_field(0, "Interface", text_in(facts, "interface"));
    print_field(0, "Client", text_in(facts, intake != NULL ? "src" : "origin"));
    json_array_foreach (json_object_get(story, "events"), i, each)
        if (each != intake)
            print_event(each);
    json_array_foreach (recipients, i, each)
        print_recipient(each);
}

static void print_why(const json_t *story)
{
    const json_t *recipients = json_object_get(story, "recipients"), *recipient;
    size_t i;
    if (json_object_get(json_array_get(recipients, 0), "row") == NULL)
        puts("It is not in the queue.");
    json_array_foreach (recipients, i, recipient)
        print_standing(recipient);
}

static int tell(struct relay *relay, const struct arguments *arguments)
{
    enum story_depth depth = arguments->command == &why_command ? STORY_WHY : STORY_WHOLE;
    json_t *story = story_fetch(relay, arguments, depth);
    if (story == NULL)
        return relay->status;
    if (option_given(arguments, "json"))
        print_json(story);
    else if (depth == STORY_WHY)
        print_why(story);
    else
        print_whole(story);
    json_decref(story);
    return EXIT_SUCCESS;
}

static const struct command_option story_options[] = {
    { "recipient", "ADDRESS", "only this recipient; * is any text" },
    { "seq", "SEQ", "only the recipient at this position, such as 001" },
    JSON_OPTION,
    { 0 },
};

const struct command show_command = {
    .name = "show",
    .operands = "ID",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "show a message, queued or finished, with each attempt",
    .options = { story_options, relay_options },
    .with_relay = tell,
};

const struct command why_command = {
    .name = "why",
    .operands = "ID",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "say what a message waits for, and until when",
    .options = { story_options, relay_options },
    .with_relay = tell,
};
