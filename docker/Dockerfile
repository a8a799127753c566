# From a clone, or from the installed package's folder: docker build -f docker/Dockerfile -t mcp-tool-store .
ARG BASE=node:24-slim

FROM ${BASE} AS dependencies
WORKDIR /app
# A clone has a lock file, which this follows.
COPY package*.json ./
RUN npm install --omit=dev --ignore-scripts --no-audit --no-fund

FROM ${BASE} AS build
WORKDIR /app
COPY . .
# The installed package is built already. A clone's .dockerignore keeps its own dist out.
RUN test -d dist || (npm ci --ignore-scripts --no-audit --no-fund && npm run build)

# The files stay root's, and the service writes none, so it runs on a read-only file system.
FROM ${BASE}
WORKDIR /app
COPY --from=dependencies /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY package.json openapi.yaml LICENSE ./
ENV NODE_ENV=production HOST=0.0.0.0 PORT=7420
USER 10001:10001
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s \
  CMD ["node", "-e", "http.get(`http://127.0.0.1:${process.env.PORT}/healthz`, (reply) => process.exit(reply.statusCode === 200 ? 0 : 1))"]
ENTRYPOINT ["node", "/app/dist/client/cli/main.cjs"]
CMD ["serve"]
