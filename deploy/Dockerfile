# After `npm ci && npm run build`: docker build -f deploy/Dockerfile .
FROM node:22-bookworm-slim
COPY --from=registry.k8s.io/kubectl:v1.34.3 /bin/kubectl /usr/local/bin/kubectl
COPY dist /opt/proxy-doctor/dist
COPY bin/kubectl-proxy_doctor /opt/proxy-doctor/bin/kubectl-proxy_doctor
ENV PATH=/opt/proxy-doctor/bin:/usr/local/bin:/usr/bin:/bin
USER 65532:65532
ENTRYPOINT ["kubectl", "proxy-doctor"]
