# From the project's root: docker build -f docker/Dockerfile -t mcp-tool-store .
ARG BASE=node:24-slim

FROM ${BASE} AS dependencies
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund

FROM ${BASE} AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build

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
