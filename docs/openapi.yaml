openapi: 3.1.0
info: {title: godwit, version: "1"}
paths: {}
