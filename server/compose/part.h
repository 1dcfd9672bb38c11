/* server/compose/part.h - one node of a MIME body that is being composed. */
#ifndef GODWIT_SERVER_COMPOSE_PART_H
#define GODWIT_SERVER_COMPOSE_PART_H

#include "server/compose/composer.h"

struct part {
    struct part *next, *children;
    const json_t *source;        /* A leaf's content and options. */
    const char *type, *filename; /* If the source does not say. May be NULL. */
    size_t attachment_number;    /* From 1; 0 if it is none. */
    bool is_event;
};

/* leaf.c */
/* Adds the source's own fields to `custom`, and writes those, the rest and the content. */
void write_leaf(struct composer *composer, const struct part *part, json_t *custom);
GMimeContentType *content_type_of(struct composer *composer, const char *text); /* A new one. */
void write_content_type(struct composer *composer, GMimeContentType *type);     /* Takes it over. */

#endif
