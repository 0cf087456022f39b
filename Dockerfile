# Serves a model that was fitted elsewhere. See docs/operating.md.
FROM python:3.11-slim

WORKDIR /build
COPY requirements-serving.txt ./
RUN pip install --no-cache-dir --no-deps --only-binary :all: --requirement requirements-serving.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --no-deps .

# The home folder holds the compiled kernels.
RUN useradd --uid 10001 --create-home whenwhere && install --directory --owner whenwhere /data
USER 10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health?writes=false')"]
ENTRYPOINT ["whenwhere", "serve", "--host", "0.0.0.0"]
CMD ["/data/model.ww"]
