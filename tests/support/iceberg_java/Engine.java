import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.annotation.JsonAutoDetect;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.*;
import java.math.BigDecimal;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.ByteBuffer;
import java.time.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.iceberg.*;
import org.apache.iceberg.aws.s3.S3FileIO;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.exceptions.*;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.hadoop.HadoopFileIO;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.*;
import org.apache.iceberg.rest.requests.*;
import org.apache.iceberg.rest.responses.*;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.util.ByteBuffers;
import org.apache.iceberg.util.DateTimeUtil;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/** Answers each line of JSON on standard input with one on standard output, until input ends. */
public class Engine {
  static final ObjectMapper JSON = new ObjectMapper();
  static final Map<JsonNode, FileIO> BUCKETS = new HashMap<>();
  static final Map<String, Compaction> COMPACTIONS = new HashMap<>();
  static final FileIO LOCAL = localFiles();

  public static void main(String[] arguments) throws IOException {
    PrintStream answers = System.out;
    System.setOut(System.err);
    var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      byte[] answer;
      try {
        Object result = run(JSON.readTree(line));
        answer = JSON.writeValueAsBytes(Collections.singletonMap("result", result));
      } catch (Throwable error) {
        var trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        answer = JSON.writeValueAsBytes(Map.of("error", trace.toString()));
      }
      answers.write(answer);
      answers.write('\n');
      answers.flush();
    }
    System.exit(0); // a REST catalog's thread would keep the JVM alive
  }

  static Object run(JsonNode request) throws IOException {
    return switch (text(request, "command")) {
      case "ping" -> null;
      case "rows" -> rows(request);
      case "files" -> files(request);
      case "time" -> time(request);
      case "rewrite" -> rewrite(request);
      case "commit" -> commit(text(request, "handle"));
      case "expire" -> expire(request);
      case "serve" -> new RestCatalog(catalog(request, true)).start();
      default -> throw new IllegalArgumentException("No such command: " + request.get("command"));
    };
  }

  static String text(JsonNode object, String key) {
    return object.required(key).asText();
  }

  static FileIO localFiles() {
    var configuration = new Configuration();
    // Hadoop's default leaves a .crc file beside each file that it writes.
    configuration.set("fs.file.impl", RawLocalFileSystem.class.getName());
    return new HadoopFileIO(configuration);
  }

  static FileIO io(JsonNode request) {
    if (!text(request, "location").startsWith("s3")) return LOCAL;
    return BUCKETS.computeIfAbsent(request.get("properties"), Engine::s3Files);
  }

  /** The client is built here so that it never falls back on AWS's endpoint or the user's keys. */
  static FileIO s3Files(JsonNode properties) {
    var key =
        AwsBasicCredentials.create(
            text(properties, "s3.access-key-id"), text(properties, "s3.secret-access-key"));
    S3Client client =
        S3Client.builder()
            .endpointOverride(URI.create(text(properties, "s3.endpoint")))
            .region(Region.of(properties.path("s3.region").asText("us-east-1")))
            .credentialsProvider(StaticCredentialsProvider.create(key))
            .forcePathStyle(true)
            .build();
    var io =
        new S3FileIO(() -> client) {
          @Override
          public void close() {} // it outlives the catalogs that use it
        };
    io.initialize(Map.of());
    return io;
  }

  static Table staticTable(JsonNode request) {
    String location = text(request, "location");
    return new BaseTable(new StaticTableOperations(location, io(request)), location);
  }

  static Object rows(JsonNode request) throws IOException {
    Table table = staticTable(request);
    Type struct = table.schema().asStruct();
    var rows = new ArrayList<Object>();
    try (var records = IcebergGenerics.read(table).where(filter(table, request)).build()) {
      records.forEach(row -> rows.add(exact(struct, row)));
    }
    return Map.of("schema", JSON.readTree(SchemaParser.toJson(table.schema())), "rows", rows);
  }

  static Object files(JsonNode request) throws IOException {
    Table table = staticTable(request);
    var files = new ArrayList<String>();
    try (var tasks = table.newScan().filter(filter(table, request)).planFiles()) {
      tasks.forEach(task -> files.add(task.file().location()));
    }
    return files;
  }

  static Object time(JsonNode request) throws IOException {
    long start = System.nanoTime();
    long rows = 0;
    try (var records = IcebergGenerics.read(staticTable(request)).reuseContainers().build()) {
      for (Record ignored : records) rows++;
    }
    return List.of(rows, System.nanoTime() - start);
  }

  /** The value in a form that JSON carries without loss. */
  static Object exact(Type type, Object value) {
    if (value == null) return null;
    return switch (type.typeId()) {
      case BOOLEAN, INTEGER, LONG, STRING -> value;
      case FLOAT -> Float.floatToRawIntBits((Float) value);
      case DOUBLE -> Double.doubleToRawLongBits((Double) value);
      case DECIMAL -> value.toString();
      case DATE -> DateTimeUtil.daysFromDate((LocalDate) value);
      case TIME -> DateTimeUtil.microsFromTime((LocalTime) value);
      case TIMESTAMP ->
          value instanceof OffsetDateTime instant
              ? DateTimeUtil.microsFromTimestamptz(instant)
              : DateTimeUtil.microsFromTimestamp((LocalDateTime) value);
      case BINARY -> HexFormat.of().formatHex(ByteBuffers.toByteArray((ByteBuffer) value));
      case LIST ->
          ((List<?>) value)
              .stream().map(element -> exact(type.asListType().elementType(), element)).toList();
      case MAP -> {
        Type keys = type.asMapType().keyType();
        Type values = type.asMapType().valueType();
        var pairs = new ArrayList<Object>();
        ((Map<?, ?>) value)
            .forEach((k, v) -> pairs.add(Arrays.asList(exact(keys, k), exact(values, v))));
        yield pairs;
      }
      case STRUCT -> {
        var fields = new ArrayList<Object>();
        for (var field : type.asStructType().fields()) {
          fields.add(exact(field.type(), ((Record) value).getField(field.name())));
        }
        yield fields;
      }
      default -> throw new UnsupportedOperationException("The type " + type + " is not covered.");
    };
  }

  static Expression filter(Table table, JsonNode request) {
    JsonNode where = request.get("where");
    if (where.isNull()) return Expressions.alwaysTrue();
    String column = where.get(0).asText();
    Type type = Objects.requireNonNull(table.schema().findType(column), "No column " + column);
    Object value = where.has(2) ? literal(type, where.get(2).asText()) : null;
    return switch (where.get(1).asText()) {
      case "=", "==" -> Expressions.equal(column, value);
      case "!=" -> Expressions.notEqual(column, value);
      case "<" -> Expressions.lessThan(column, value);
      case "<=" -> Expressions.lessThanOrEqual(column, value);
      case ">" -> Expressions.greaterThan(column, value);
      case ">=" -> Expressions.greaterThanOrEqual(column, value);
      case "is_null" -> Expressions.isNull(column);
      case "not_null" -> Expressions.notNull(column);
      case "is_nan" -> Expressions.isNaN(column);
      case "not_nan" -> Expressions.notNaN(column);
      default -> throw new IllegalArgumentException("No such operator: " + where.get(1));
    };
  }

  static Object literal(Type type, String text) {
    return switch (type.typeId()) {
      case BOOLEAN -> Boolean.valueOf(text);
      case INTEGER, DATE -> Integer.valueOf(text);
      case LONG, TIME, TIMESTAMP -> Long.valueOf(text);
      case FLOAT -> Float.valueOf(text);
      case DOUBLE -> Double.valueOf(text);
      case DECIMAL -> new BigDecimal(text);
      case BINARY -> ByteBuffer.wrap(HexFormat.of().parseHex(text));
      default -> text;
    };
  }

  static JdbcCatalog catalog(JsonNode request, boolean create) {
    FileIO io = io(request);
    var catalog = new JdbcCatalog(properties -> io, null, create);
    catalog.initialize(
        text(request, "catalog"),
        Map.of(
            "uri", "jdbc:sqlite:" + text(request, "sqlite") + "?busy_timeout=30000",
            "warehouse", text(request, "location"),
            "clients", "1",
            "jdbc.strict-mode", "true"));
    return catalog;
  }

  static TableIdentifier identifier(JsonNode request) {
    return TableIdentifier.of(JSON.convertValue(request.get("table"), String[].class));
  }

  static Object expire(JsonNode request) throws IOException {
    try (var catalog = catalog(request, false)) {
      Table table = catalog.loadTable(identifier(request));
      table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(1).commit();
    }
    return null;
  }

  /** `written` is null if no row is alive. */
  record Compaction(
      JsonNode request,
      Snapshot from,
      List<DataFile> data,
      List<DeleteFile> deletes,
      DataFile written) {}

  static String rewrite(JsonNode request) throws IOException {
    try (var catalog = catalog(request, false)) {
      Table table = catalog.loadTable(identifier(request));
      Snapshot from = table.currentSnapshot();
      var data = new ArrayList<DataFile>();
      var deletes = new ArrayList<DeleteFile>();
      var rows = new ArrayList<Record>();
      if (from != null) {
        for (ManifestFile manifest : from.dataManifests(table.io())) {
          try (var files = ManifestFiles.read(manifest, table.io(), table.specs())) {
            files.forEach(file -> data.add(file.copy()));
          }
        }
        for (ManifestFile manifest : from.deleteManifests(table.io())) {
          try (var files = ManifestFiles.readDeleteManifest(manifest, table.io(), table.specs())) {
            files.forEach(file -> deletes.add(file.copy()));
          }
        }
        try (var records = IcebergGenerics.read(table).build()) {
          records.forEach(rows::add);
        }
      }
      Collections.shuffle(rows, new Random(rows.size()));
      String handle = UUID.randomUUID().toString();
      DataFile written = rows.isEmpty() ? null : write(table, "compacted-" + handle, rows);
      COMPACTIONS.put(handle, new Compaction(request, from, data, deletes, written));
      return handle;
    }
  }

  static DataFile write(Table table, String name, List<Record> rows) throws IOException {
    if (table.spec().isPartitioned()) {
      throw new UnsupportedOperationException("One file cannot hold a partitioned table.");
    }
    String location = table.locationProvider().newDataLocation(name + ".parquet");
    var file = table.io().newOutputFile(location);
    var writer =
        new GenericFileWriterFactory.Builder(table)
            .dataFileFormat(FileFormat.PARQUET)
            .build()
            .newDataWriter(EncryptedFiles.plainAsEncryptedOutput(file), table.spec(), null);
    try (writer) {
      writer.write(rows);
    }
    return writer.toDataFile();
  }

  /** Why Iceberg refused the compaction, or null. */
  static String commit(String handle) throws IOException {
    var begun = Objects.requireNonNull(COMPACTIONS.remove(handle), "It can be committed once.");
    if (begun.data().isEmpty() && begun.deletes().isEmpty()) return null;
    try (var catalog = catalog(begun.request(), false)) {
      RewriteFiles rewrite =
          catalog
              .loadTable(identifier(begun.request()))
              .newRewrite()
              .validateFromSnapshot(begun.from().snapshotId())
              .dataSequenceNumber(begun.from().sequenceNumber()); // as Spark does by default
      begun.data().forEach(rewrite::deleteFile);
      begun.deletes().forEach(rewrite::deleteFile);
      if (begun.written() != null) rewrite.addFile(begun.written());
      rewrite.commit();
      return null;
    } catch (ValidationException | CommitFailedException refusal) {
      if (begun.written() != null) io(begun.request()).deleteFile(begun.written().location());
      return refusal.toString();
    }
  }

  /** Only routes: CatalogHandlers checks each commit's requirements and applies its updates. */
  record RestCatalog(JdbcCatalog catalog) {
    static final ObjectMapper WIRE =
        new ObjectMapper()
            .setVisibility(PropertyAccessor.FIELD, JsonAutoDetect.Visibility.ANY)
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .setPropertyNamingStrategy(PropertyNamingStrategies.KEBAB_CASE);
    static final List<Endpoint> ENDPOINTS =
        List.of(
            Endpoint.V1_LIST_NAMESPACES,
            Endpoint.V1_CREATE_NAMESPACE,
            Endpoint.V1_LOAD_NAMESPACE,
            Endpoint.V1_NAMESPACE_EXISTS,
            Endpoint.V1_DELETE_NAMESPACE,
            Endpoint.V1_UPDATE_NAMESPACE,
            Endpoint.V1_LIST_TABLES,
            Endpoint.V1_CREATE_TABLE,
            Endpoint.V1_LOAD_TABLE,
            Endpoint.V1_TABLE_EXISTS,
            Endpoint.V1_UPDATE_TABLE,
            Endpoint.V1_DELETE_TABLE,
            Endpoint.V1_RENAME_TABLE);

    static {
      RESTSerializers.registerAll(WIRE);
    }

    int start() throws IOException {
      var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
      server.createContext("/v1/", this::answer);
      server.start();
      return server.getAddress().getPort();
    }

    void answer(HttpExchange exchange) throws IOException {
      try (exchange) {
        Object response;
        int status;
        try {
          response = route(exchange);
          status = response == null ? 204 : 200;
        } catch (Exception error) {
          status = status(error);
          response =
              ErrorResponse.builder()
                  .responseCode(status)
                  .withType(error.getClass().getSimpleName())
                  .withMessage(String.valueOf(error.getMessage()))
                  .build();
        }
        if (response == null || exchange.getRequestMethod().equals("HEAD")) {
          exchange.sendResponseHeaders(status, -1);
        } else {
          byte[] body = WIRE.writeValueAsBytes(response);
          exchange.getResponseHeaders().set("Content-Type", "application/json");
          exchange.sendResponseHeaders(status, body.length);
          exchange.getResponseBody().write(body);
        }
      }
    }

    static int status(Exception error) {
      return switch (error.getClass().getSimpleName()) {
        case "NoSuchNamespaceException", "NoSuchTableException" -> 404;
        case "AlreadyExistsException", "CommitFailedException", "NamespaceNotEmptyException" -> 409;
        case "BadRequestException", "IllegalArgumentException", "ValidationException" -> 400;
        default -> error instanceof com.fasterxml.jackson.core.JacksonException ? 400 : 500;
      };
    }

    Object route(HttpExchange exchange) throws IOException {
      byte[] body = exchange.getRequestBody().readAllBytes();
      var query = new HashMap<String, String>();
      for (String pair : Objects.toString(exchange.getRequestURI().getQuery(), "").split("&")) {
        String[] parts = pair.split("=", 2);
        if (parts.length == 2) query.put(parts[0], parts[1]);
      }
      String[] path = exchange.getRequestURI().getRawPath().substring("/v1/".length()).split("/");
      Namespace namespace = null;
      TableIdentifier table = null;
      if (path[0].equals("namespaces") && path.length > 1) {
        namespace = Namespace.of(RESTUtil.decodeString(path[1]).split("\u001f"));
        path[1] = "*";
        if (path.length > 3) {
          table = TableIdentifier.of(namespace, RESTUtil.decodeString(path[3]));
          path[3] = "*";
        }
      }
      String route = exchange.getRequestMethod() + " " + String.join("/", path);
      switch (route) {
        case "GET config":
          return ConfigResponse.builder().withEndpoints(ENDPOINTS).build();
        case "GET namespaces":
          String parent = query.get("parent");
          return CatalogHandlers.listNamespaces(
              catalog, parent == null ? Namespace.empty() : Namespace.of(parent.split("\u001f")));
        case "POST namespaces":
          return CatalogHandlers.createNamespace(
              catalog, WIRE.readValue(body, CreateNamespaceRequest.class));
        case "GET namespaces/*":
          return CatalogHandlers.loadNamespace(catalog, namespace);
        case "HEAD namespaces/*":
          CatalogHandlers.namespaceExists(catalog, namespace);
          return null;
        case "DELETE namespaces/*":
          CatalogHandlers.dropNamespace(catalog, namespace);
          return null;
        case "POST namespaces/*/properties":
          return CatalogHandlers.updateNamespaceProperties(
              catalog, namespace, WIRE.readValue(body, UpdateNamespacePropertiesRequest.class));
        case "GET namespaces/*/tables":
          return CatalogHandlers.listTables(catalog, namespace);
        case "POST namespaces/*/tables":
          var create = WIRE.readValue(body, CreateTableRequest.class);
          return create.stageCreate()
              ? CatalogHandlers.stageTableCreate(catalog, namespace, create)
              : CatalogHandlers.createTable(catalog, namespace, create);
        case "GET namespaces/*/tables/*":
          return CatalogHandlers.loadTable(catalog, table, RESTCatalogProperties.SnapshotMode.ALL);
        case "HEAD namespaces/*/tables/*":
          CatalogHandlers.tableExists(catalog, table);
          return null;
        case "POST namespaces/*/tables/*":
          return CatalogHandlers.updateTable(
              catalog, table, WIRE.readValue(body, UpdateTableRequest.class));
        case "DELETE namespaces/*/tables/*":
          if (Boolean.parseBoolean(query.get("purgeRequested"))) {
            CatalogHandlers.purgeTable(catalog, table);
          } else {
            CatalogHandlers.dropTable(catalog, table);
          }
          return null;
        case "POST tables/rename":
          CatalogHandlers.renameTable(catalog, WIRE.readValue(body, RenameTableRequest.class));
          return null;
        default:
          throw new BadRequestException("No route for %s", route);
      }
    }
  }
}
