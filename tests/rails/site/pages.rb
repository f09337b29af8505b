require "net/http"
require "open3"

class Post < ActiveRecord::Base
end

class Picky < Post
  def self.discriminate_class_for_record(row) = row["title"] && self
end

class PagesController < ActionController::Base
  protect_from_forgery with: :exception
  layout "application"
  content_security_policy(only: :nonce) { |policy| policy.script_src :self }

  def title = render(plain: post.title)

  def form
    @post = post
    render "pages/form"
  end

  def fragment
    @posts = Post.where(id: params[:id])
    render layout: false
  end

  # Each cached part differs whenever its block is run.
  def cached
    session[:user] if params[:early]
    post if params[:late]
    value = Rails.cache.fetch("members") { Post.find(5).title + SecureRandom.hex }
    render inline: "#{value} <% cache 'members', skip_digest: true do %><%= SecureRandom.hex %><% end %> <%= session[:user] %>"
  end

  def streamed
    @post = post
    response.headers["Cache-Control"] = "public" # Rails says no-cache of a stream
    render "pages/form", stream: true
  end

  def greeting = render(plain: "#{post.title} for #{session[:user] || "a guest"}")
  def nonce = render(inline: "#{post.title} <%= javascript_tag 'go()', nonce: true %>")

  def token_in_cookie
    cookies["XSRF-TOKEN"] = form_authenticity_token
    title
  end

  def sign_in
    session[:user] = params[:name]
    redirect_to "/form/1"
  end

  def comment
    redirect_to "/form/1", notice: "Thanks, #{params[:name]}"
  end

  def members_only
    session[:user] ? title : redirect_to("/form/1")
  end

  def run
    render plain: "#{post.title} #{instance_exec(&STEPS.fetch(params[:step]))}"
  end

  def api
    uri = URI("#{ENV.fetch("API")}/#{params[:path]}")
    response = params[:post] ? Net::HTTP.post(uri, "") : Net::HTTP.get_response(uri)
    render plain: "#{response.body} #{response["unstale-agent"].inspect} #{response["cache-control"]}"
  end

  private

  def post = Post.find(params.fetch(:id, 1))
  def raw = Post.connection.raw_connection

  def apologising
    yield
  rescue StandardError
    "Sorry"
  end

  # As Lograge's users do.
  def append_info_to_payload(payload)
    super
    payload.merge!(ip: request.remote_ip, agent: request.user_agent)
  end

  STEPS = {
    "nothing" => proc {},
    "header" => proc { request.headers["Accept-Language"] },
    "env" => proc { request.env["HTTP_REFERER"] },
    "accept" => proc { request.accepts.size },
    "all-headers" => proc { request.headers.to_h.size },
    "merged" => proc { {}.merge(request.env)["HTTP_REFERER"] },
    "updated" => proc { {}.update(request.env)["HTTP_REFERER"] },
    "replaced" => proc { {}.replace(request.env)["HTTP_REFERER"] },
    "constructed" => proc { Hash[request.env]["HTTP_REFERER"] },
    "splatted" => proc { { **request.env }["HTTP_REFERER"] },
    "keywords" => proc { ->(**env) { env["HTTP_REFERER"] }.call(**request.env) },
    "to-h" => proc { request.env.to_h["HTTP_REFERER"] },
    "copy-of-dup" => proc { {}.merge(request.env.dup)["HTTP_REFERER"] },
    "dup" => proc { request.env.dup["HTTP_REFERER"] },
    "clone" => proc { request.env.clone["HTTP_REFERER"] },
    "written" => proc { request.env.merge!("site.own" => 1)["HTTP_REFERER"] },
    "merged-cookies" => proc { {}.merge(request.cookies)["a"] },
    "splatted-query" => proc { { **request.query_parameters }["gclid"] },
    "parsed-query" => proc { request.env["action_dispatch.request.query_parameters"]["gclid"] },
    "defaults" => proc { params.reverse_merge(page: 1)[:gclid] },
    "as-hashes" => proc do
      request.env.dup["site.own"] = 1
      kinds = [request.env, request.cookies].map { |hash| [(case hash when Hash then hash.class end), hash.is_a?(Hash)] }
      saved = [request.cookies, params].map { |hash| [hash.to_s, hash.to_json, hash.to_yaml] } << Marshal.load(Marshal.dump(request.cookies))
      [kinds, saved, request.env["site.own"], params == params.dup, params.to_unsafe_h, params.reverse_merge(page: 1)]
    end,
    "every-method" => proc do
      names = (Hash.instance_methods(false) | Enumerable.instance_methods).sort - %i[cycle hash lazy to_proc]
      results = names.product([[], ["a"], ["absent"]]).map do |name, arguments|
        [name, request.cookies.dup.public_send(name, *arguments) { |*given| given.flatten.include?("a") }].inspect.gsub(/0x\h+/, "")
      rescue StandardError
        "#{name} raises"
      end
      [results, params.select { |name, _| name == "step" }.to_unsafe_h, request.env.select { |name, _| name == "PATH_INFO" }]
    end,
    "cookie" => proc { cookies.signed[:session_id] },
    "rack-cookie" => proc { request.cookies["theme"] },
    "all-cookies" => proc { cookies.to_a.size },
    "cookie-header" => proc { request.headers["Cookie"] },
    "parameter" => proc { params[:utm_source] },
    "query-parameter" => proc { request.query_parameters["gclid"] },
    "all-parameters" => proc { params.to_unsafe_h.size },
    "permit" => proc { params.permit(:gclid).to_h },
    "yaml" => proc { YAML.safe_load(request.query_parameters.to_yaml, permitted_classes: [HashWithIndifferentAccess]) },
    "url" => proc { request.original_url },
    "fullpath" => proc { request.fullpath },
    "address" => proc { request.remote_ip },
    "rack-address" => proc { request.ip },
    "session-id" => proc { "#{form_authenticity_token} #{session.id}" },
    "whole-session" => proc { session.to_hash.size },
    "session-write" => proc { session[:seen] = true },
    "session-default" => proc { session.fetch(:theme) { cookies[:theme] } },
    "encoded-token" => proc { form_authenticity_token.unpack1("H*") },
    "many-forms" => proc { Array.new(2000) { form_authenticity_token(form_options: { action: "/#{SecureRandom.hex(8)}", method: "post" }) } },
    "values" => proc { Post.where(title: "é", id: [1, 2]).where(published_at: ..Time.current).count },
    "one-column" => proc { Post.where(id: 2).to_a.first.title },
    "before-cast" => proc { Post.find(2).published_at_before_type_cast },
    "query-cache" => proc { Post.find(2).title + Post.find(2).published_at.to_s },
    "attributes" => proc { Post.find(2).attributes.size },
    "frozen" => proc { Post.find(2).freeze.title_before_type_cast },
    "rows-too" => proc { Post.where("id = 2").then { |posts| [posts.to_a.size, Post.connection.select_all(posts.arel).rows] } },
    "own-class" => proc { Picky.where(id: 2).to_a.size },
    "raw" => proc { raw.exec_params("select title from posts where id = any($1)", ["{2,3}"]) { |rows| rows.ntuples } },
    "sent" => proc { raw.send_query("select title, published_at from posts where id = 9").then { raw.get_last_result.ntuples } },
    "thread" => proc { Thread.new { Post.connection_pool.with_connection { Post.where(id: 4).count } }.value },
    "ahead" => proc { Post.find(9).title },
    "write" => proc { Post.find(8).update!(title: SecureRandom.hex) },
    "rollback" => proc { Post.transaction { Post.find(8).update!(title: "never") && raise(ActiveRecord::Rollback) } },
    "isolation" => proc { Post.transaction(isolation: :serializable) { Post.count } },
    "search-path" => proc { Post.transaction { Post.connection.execute("set local search_path = pg_catalog, public, information_schema") && Post.count } },
    "failure" => proc { apologising { Post.where("1 / 0 = 1").count } },
    "no-connection" => proc { apologising { PG.connect(host: "/nonexistent") } },
    "fetch" => proc { Rails.cache.fetch("title") { Post.find(5).title } },
    "fetch-multi" => proc { Rails.cache.fetch_multi(5, 6, expires_in: 60) { |id| Post.find(id).title }.values.join },
    "code" => proc { Rails.cache.fetch("code", expires_in: 600) { SecureRandom.hex } },
    "banner" => proc { Rails.cache.fetch("banner") { nil } },
    "write-banner" => proc { Rails.cache.write("banner", "Sale") },
    "sign-in" => proc { session[:user] = "Ann" },
    "cache-read" => proc { Rails.cache.read("title") },
    "counter" => proc { Rails.cache.increment("count") },
    "file" => proc { Rails.root.join("notes.txt").exist? },
    "source-file" => proc { File.read(Rails.root.join("pages.rb")).size },
    "http" => proc { Net::HTTP.get(URI("http://127.0.0.1:#{ENV.fetch("PORT")}/title/2")) },
    "socket" => proc { UNIXSocket.pair.then { |ours, theirs| theirs.puts("hello") || ours.gets } },
    "command" => proc { Open3.capture2("true").first },
    "lasting-signature" => proc { Rails.application.message_verifier("links").generate("a") },
    "signature" => proc { Rails.application.message_verifier("links").generate("a", expires_in: 600) },
    "own-policy" => proc { expires_in 0, must_revalidate: false },
    "lock" => proc { raw.exec("select pg_advisory_lock_shared(1), pg_advisory_unlock_shared(1)").ntuples }
  }.freeze
end

class ModernController < PagesController
  allow_browser versions: :modern, block: -> { head :not_acceptable } if respond_to?(:allow_browser)
end

class StreamsController < ActionController::Base
  include ActionController::Live

  # The second part waits for as long as a test holds the lock.
  def show
    response.headers["Last-Modified"] = Time.now.httpdate # or Rack::ETag would collect the parts
    response.stream.write "first #{Post.find(params[:id]).title}\n"
    raise "half way" if params[:fail]

    Post.connection.execute("select pg_advisory_lock_shared(1), pg_advisory_unlock_shared(1)")
    response.stream.write "second #{request.headers["Accept-Language"]}\n"
    response.stream.close
  end
end
