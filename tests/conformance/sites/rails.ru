# The routes are in docs/agents.md. `make rails` runs the suite on this site.
require "logger"
require "rails"
require "active_record/railtie"
require "action_controller/railtie"
require "unstale"

class Site < Rails::Application
  config.root = __dir__
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "the tests' own"
  config.logger = Logger.new(File::NULL)
  config.cache_store = :null_store
  initialize!
end

class Note < ActiveRecord::Base
end

class PagesController < ActionController::Base
  def note
    expires_in 60, public: true
    response.set_header("CDN-Cache-Control", "max-age=60")
    render plain: Note.where(id: params[:id]).pick(:text)
  end

  def gzipped
    response.headers["Content-Encoding"] = "gzip"
    render plain: Zlib.gzip(Note.where(id: 1).pick(:text))
  end

  def stream
    response.headers["Last-Modified"] = Time.now.httpdate # or Rack::ETag would collect the parts
    self.response_body = Enumerator.new { |parts| parts << "first " << request.headers["Referer"] }
  end

  def empty = head(:no_content)
  def events = render(plain: "data: 1\n\n", content_type: "text/event-stream")
  def page = render(plain: text_of(params[:name]))

  private

  def text_of(name)
    case name
    when "ahead" then Note.find(1).text
    when "present" then Note.where(until: Time.now..).count
    when "failing" then failing
    when "rolled-back" then Note.transaction { Note.where(id: 2).update_all(text: "draft") && raise(ActiveRecord::Rollback) }
    when "long" then 11.times { |number| Note.where("text = '#{number.to_s(36) * 100_000}'").count }
    when "file" then File.read(ENV.fetch("FILE"))
    when "header" then request.headers["Referer"]
    when "headers" then request.headers.select { |key, _| key.start_with?("HTTP_") }.to_h.to_json
    when "address" then request.remote_ip
    when "cookie" then cookies[:theme]
    when "parameter" then params[:page]
    when "call" then call_api.to_json
    end
  end

  def failing
    Note.pick(Arel.sql("1 / 0"))
  rescue ActiveRecord::StatementInvalid
    "Sorry"
  end

  def call_api
    uri = URI(request.query_parameters[:url])
    answer = params[:method] == "POST" ? Net::HTTP.post(uri, "") : Net::HTTP.get_response(uri)
    { status: answer.code.to_i, headers: answer.each_header.to_h, body: answer.body.force_encoding("UTF-8") }
  rescue StandardError
    { failed: true }
  end
end

Site.routes.draw do
  match "/note/:id", to: "pages#note", via: %i[get post]
  %w[gzipped stream empty events].each { |name| get "/#{name}", to: "pages##{name}" }
  get "/:name", to: "pages#page"
end

run Rails.application
